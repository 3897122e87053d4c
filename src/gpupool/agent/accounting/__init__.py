"""Who uses each card, against who was granted it."""
