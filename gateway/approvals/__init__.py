"""The approval service: queries that join client records with the policy, and changes to the policy.

The command line, the console and the admin API all call this package, so their behaviour is identical.
"""
