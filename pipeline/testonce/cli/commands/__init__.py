"""A module a subcommand. Each `main` reads its arguments before it imports anything heavy."""
