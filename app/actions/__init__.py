"""What people do to deliveries: test, resend, recover, replay, cancel, dismiss, and switch them off and on."""
