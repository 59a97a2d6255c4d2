"""What several tasks share: the base class, and one subclass for each kind of input or head."""
