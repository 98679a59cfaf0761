"""One network per module, named as published, beside the layers they share."""
