"""Tables, figures and W&B views of finished runs."""
