"""Workers host delivery here: they feed its ledger from the alerts topic, and store it in Kafka."""
