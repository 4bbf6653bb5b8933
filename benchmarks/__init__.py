"""Run each from the checkout, as `python -m benchmarks.NAME`. docs/benchmarks.md has the method and the results."""

import os

# Here, because each library reads its variable when it is imported.
for name in ("HF_HUB_DISABLE_TELEMETRY", "DISABLE_SAFETENSORS_CONVERSION", "ORT_DISABLE_TELEMETRY"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
