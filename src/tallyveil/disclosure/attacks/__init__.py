"""What published tables give away: reconstruction, re-identification and audits."""
