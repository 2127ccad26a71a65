"""The entry point of every process."""


def main(arguments: list[str] | None = None) -> None:
    # gevent must patch before ssl, redis or psycopg are imported.
    from gevent import monkey

    monkey.patch_all()

    from app.cli.commands import cli

    cli(arguments, prog_name="ratum-webhooks")


if __name__ == "__main__":
    main()
