"""Files as a model can read them: text, PDF, Word, Excel and pictures, alone or by the folder.

The library for a format is loaded only when such a file comes.
"""
