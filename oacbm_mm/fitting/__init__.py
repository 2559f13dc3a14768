"""From labelled photos to a model. `fit.fit_model` is the one way to fit it in closed form."""
