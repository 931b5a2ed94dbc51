"""What published tables give away, and the traditional ways to protect them."""
