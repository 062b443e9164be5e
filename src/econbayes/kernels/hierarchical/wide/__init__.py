"""The moves that take the place of interweaving where units have many terms and few outcomes each."""
