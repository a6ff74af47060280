"""From fits to what is reported of them: standard errors, intervals and tests.

`analyse.py` is the way in. It fits each model once (`fit_cache.py`), gives the fits the errors
and degrees of freedom that the model asks for (`fitted.py`, with `uncertainty/`), runs the
condition's tests (`tests/`), and returns the rows to store (`outcome.py`). Before any
of that, `requirements.py` refuses the models that will not do.
"""
