"""A check of qlower on one model of each family."""
