"""Tables, figures and publication gates, made from files alone."""
