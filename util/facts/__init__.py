"""What is known of a user, in their own words."""
