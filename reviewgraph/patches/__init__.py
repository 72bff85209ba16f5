"""Review, integrate and publish patches. Migrations and flows share this package."""
