"""Write the pages that show what a model did, and the file in which a person corrects it."""
