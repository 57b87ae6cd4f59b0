"""What every experiment template needs. Nothing here imports torch."""
