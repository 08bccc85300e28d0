"""What a shield's steps and monitoring cost."""
