"""Source documents and answers for support checks and premise verdicts."""

WINDOW = "The refund window is 30 days from delivery."
TRUE, FALSE = "The refund window is 30 days.", "The refund window is 90 days."
GARDEN = "The garden is open to all residents. Hoses are kept in the green shed. Dogs must stay on a lead."
GERMAN = "Der Verein hat 80 Mitglieder. Die Jahresgebühr beträgt 40 Euro. Hunde sind nicht erlaubt."
