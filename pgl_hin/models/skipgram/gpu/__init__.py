"""Skip-gram on an NVIDIA GPU, through numba-cuda. It needs no Paddle."""
