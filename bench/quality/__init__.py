"""The measurements of bench/tables: how good the models are that the defaults give."""
