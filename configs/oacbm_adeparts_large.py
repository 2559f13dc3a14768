# oacbm_adeparts.py with a larger guidance tower: better maps, for about twice the towers' time.
_base_ = ["oacbm_adeparts.py"]

model = dict(grounder=dict(backbone=dict(guidance="facebook/dinov2-base")))
