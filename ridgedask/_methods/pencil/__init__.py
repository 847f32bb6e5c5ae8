"""pencil"""
