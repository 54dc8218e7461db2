"""The signed log, and the auditor that checks one with no node, no key and no trust in its writer."""
