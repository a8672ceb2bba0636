"""Reports for other programs: JUnit XML, Markdown and CSV."""
