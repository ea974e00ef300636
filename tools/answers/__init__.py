"""The parts of record_answers.py."""
