"""Keeping our dependencies from reporting to their makers. ONNX Runtime and MLflow do so by default."""

import os
import sys

SWITCHES = {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def switch_off_telemetry() -> None:
    """For this process and those that it starts. Both libraries read their switch when they are imported."""
    os.environ.update(SWITCHES)
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()  # too late for the event of its import, but not for our sessions'
    if mlflow_telemetry := sys.modules.get("mlflow.telemetry"):  # MONAI imports it
        mlflow_telemetry.set_telemetry_client()  # drops the client that it made then
