# For a model that is fitted at once. MMEngine asks for an optimiser, which is never used.
train_cfg = dict(type="FittingLoop", max_epochs=1)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="SGD", lr=0.0))
param_scheduler = None
test_cfg = dict(type="TestLoop")
