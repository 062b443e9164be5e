"""What people read: the report as a page, a workbook or CSV."""
