import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Timestamp;
import java.util.ArrayList;
import java.util.List;

/** Makes the calls of a database browser, and prints a line for each. Takes an address and a table. */
public final class JdbcTool {
    private JdbcTool() {}

    public static void main(String[] arguments) throws Exception {
        String table = arguments[1];
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            DatabaseMetaData about = connection.getMetaData();
            for (Method method : about.getClass().getDeclaredMethods()) {
                boolean isQuestion = method.getParameterCount() == 0 && method.getModifiers() == Modifier.PUBLIC;
                if (isQuestion && method.invoke(about) instanceof ResultSet rows) {
                    rows.close();
                }
            }
            System.out.println(about.getDatabaseProductName());
            print(about.getTables(null, null, table, null), "TABLE_NAME");
            print(about.getColumns(null, null, table, "n%"), "COLUMN_NAME");
            print(about.getPrimaryKeys(null, null, table), "COLUMN_NAME");
            print(about.getImportedKeys(null, null, table), "FKCOLUMN_NAME");
            print(connection.createStatement().executeQuery("SELECT count(*) AS n FROM \"" + table + "\""), "n");
            PreparedStatement statement = connection.prepareStatement(
                    "SELECT n FROM \"" + table + "\" WHERE n > ? AND name = ? AND at_time > ? ORDER BY n");
            for (long least : new long[] {0, 10}) {
                statement.setLong(1, least);
                statement.setString(2, "it's");
                statement.setTimestamp(3, new Timestamp(0));
                print(statement.executeQuery(), "n");
            }
            statement.close();
        }
    }

    private static void print(ResultSet rows, String column) throws SQLException {
        List<String> values = new ArrayList<>();
        try (rows) {
            while (rows.next()) {
                values.add(rows.getString(column));
            }
        }
        System.out.println(values);
    }
}
