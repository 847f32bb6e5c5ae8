"""dantzig"""
