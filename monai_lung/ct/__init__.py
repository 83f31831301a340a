"""The scan and its geometry, reading, windowing, resampling, cropping and the lung mask. No torch, no MONAI."""
