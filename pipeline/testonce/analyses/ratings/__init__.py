"""The analyses of ratings, and the sheet that collects them."""
