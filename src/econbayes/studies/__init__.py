"""What comes before fieldwork: a questionnaire's design, and the size of its sample."""
