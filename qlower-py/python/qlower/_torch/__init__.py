"""The modules that import torch. They are loaded only when something of torch's is passed in."""
