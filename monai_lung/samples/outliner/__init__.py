"""The outliner's training views."""
