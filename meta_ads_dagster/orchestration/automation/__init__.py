"""What keeps the tables right unattended: schedules, sensors and alerts."""
