"""The forms that training leaves behind, one file each. Importing them does not import torch."""
