"""What reads the lake for people, and import. The load knows none of these."""
