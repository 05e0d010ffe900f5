"""Job keys read from a live model. Reading issues no collective, waits for no device and changes nothing."""
