"""Metrics and logs, which every layer may write."""
