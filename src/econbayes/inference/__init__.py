"""The one driver and its result. It knows models only through `model.Fittable` and `model.Chain`."""
