"""The case studies, each as the arms of an experiment."""
