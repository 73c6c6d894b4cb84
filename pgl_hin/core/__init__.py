"""What every other package needs: errors, settings, threads, folders, ranks and kernels."""
