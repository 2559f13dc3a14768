# The recipe for class labels alone, or with a few clicks. All is fitted at once.
_base_ = ["../models/oacbm_probes.py", "../schedules/fitted.py"]

model = dict(proposer=dict(type="DetectorProposer"))

# For `oacbm fit`: the side of the input, and that where a class is defined by absence.
input_size = 224
defect_input_size = 308
