"""What the audit trail can say."""

from enum import StrEnum

from app.core.i18n import Text


class Action(StrEnum):
    ACCOUNT_CREATED = "account.created"
    ACCOUNT_UPDATED = "account.updated"
    ACCOUNT_DELETED = "account.deleted"
    ACCOUNT_VIEWED = "account.viewed"
    PASSWORD_CHANGED = "password.changed"
    LINK_ISSUED = "sign_in.link_issued"
    SIGNED_IN = "sign_in.started"
    SIGNED_OUT = "sign_in.ended"
    SIGN_INS_REVOKED = "sign_in.revoked"
    KEY_CREATED = "api_key.created"
    KEY_REVOKED = "api_key.revoked"
    PLATFORM_KEY_CREATED = "platform_key.created"
    PLATFORM_KEY_REVOKED = "platform_key.revoked"
    ENDPOINT_CREATED = "endpoint.created"
    ENDPOINT_UPDATED = "endpoint.updated"
    ENDPOINT_DISABLED = "endpoint.disabled"
    ENDPOINT_DELETED = "endpoint.deleted"
    SECRET_ROTATED = "endpoint.secret_rotated"
    ALERTS_CONFIRMED = "alert_address.confirmed"
    ALERTS_LEFT = "alert_address.left"
    RESENT = "delivery.resent"
    CANCELLED = "delivery.cancelled"
    LETTERS_RESENT = "dead_letters.resent"
    LETTERS_DISMISSED = "dead_letters.dismissed"
    LETTERS_RESTORED = "dead_letters.restored"
    RECOVERY_STARTED = "recovery.started"
    REPLAY_STARTED = "replay.started"
    REPLAY_STOPPED = "replay.stopped"
    RETRIES_ADVANCED = "retries.advanced"
    EVENT_WITHDRAWN = "event.withdrawn"
    SUBJECT_ERASED = "subject.erased"
    HELD = "service.held"
    RELEASED = "service.released"
    RESTORED = "service.restored"
    REENCRYPTED = "service.reencrypted"
    SWEEP_STARTED = "sweep.started"
    SWEEP_STOPPED = "sweep.stopped"
    SEARCHED = "console.searched"


WORDS = {
    Action.ACCOUNT_CREATED: Text("Account created"),
    Action.ACCOUNT_UPDATED: Text("Account changed"),
    Action.ACCOUNT_DELETED: Text("Account deleted"),
    Action.ACCOUNT_VIEWED: Text("Account viewed by support"),
    Action.PASSWORD_CHANGED: Text("Password changed"),
    Action.LINK_ISSUED: Text("Sign-in link made"),
    Action.SIGNED_IN: Text("Signed in"),
    Action.SIGNED_OUT: Text("Signed out"),
    Action.SIGN_INS_REVOKED: Text("Sign-ins ended"),
    Action.KEY_CREATED: Text("API key created"),
    Action.KEY_REVOKED: Text("API key revoked"),
    Action.PLATFORM_KEY_CREATED: Text("Platform key created"),
    Action.PLATFORM_KEY_REVOKED: Text("Platform key revoked"),
    Action.ENDPOINT_CREATED: Text("Endpoint added"),
    Action.ENDPOINT_UPDATED: Text("Endpoint changed"),
    Action.ENDPOINT_DISABLED: Text("Endpoint disabled after failures"),
    Action.ENDPOINT_DELETED: Text("Endpoint deleted"),
    Action.SECRET_ROTATED: Text("Secret rotated"),
    Action.ALERTS_CONFIRMED: Text("Alert address confirmed"),
    Action.ALERTS_LEFT: Text("Alert address signed off"),
    Action.RESENT: Text("Delivery resent"),
    Action.CANCELLED: Text("Delivery cancelled"),
    Action.LETTERS_RESENT: Text("Failed events resent"),
    Action.LETTERS_DISMISSED: Text("Failed events dismissed"),
    Action.LETTERS_RESTORED: Text("Dismissal undone"),
    Action.RECOVERY_STARTED: Text("Recovery started"),
    Action.REPLAY_STARTED: Text("Replay started"),
    Action.REPLAY_STOPPED: Text("Replay stopped"),
    Action.RETRIES_ADVANCED: Text("Retries brought forward"),
    Action.EVENT_WITHDRAWN: Text("Event withdrawn"),
    Action.SUBJECT_ERASED: Text("Events of one subject erased"),
    Action.HELD: Text("All delivery put on hold"),
    Action.RELEASED: Text("Delivery released"),
    Action.RESTORED: Text("Database restored"),
    Action.REENCRYPTED: Text("Secrets encrypted anew"),
    Action.SWEEP_STARTED: Text("Recovery across accounts started"),
    Action.SWEEP_STOPPED: Text("Recovery across accounts stopped"),
    Action.SEARCHED: Text("Searched"),
}
