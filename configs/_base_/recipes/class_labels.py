# The recipe for class labels alone, or with a few clicks. All is fitted at once.
_base_ = ["../models/oacbm_probes.py", "../schedules/fitted.py"]

model = dict(proposer=dict(type="DetectorProposer"))

input_size = 224  # For `oacbm fit`.
