from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed"):
        if summary := dict(report.user_properties).get("summary"):
            terminalreporter.write_line(summary)
