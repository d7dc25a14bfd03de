"""The models and data that traind and its peers are timed on."""
