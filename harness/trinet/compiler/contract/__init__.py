"""What must be kept, and how evidence is judged against it."""
