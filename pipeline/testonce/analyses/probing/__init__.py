"""What the analyses share that ask the model about changed rows."""
