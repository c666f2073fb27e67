"""The chartwise service. Each feature has a folder; `app.py` joins them."""
